"""Three regressions, each planted by 12 rows among 130 ordinary ones and 14 look-alikes.

The planted rows, look-alikes and suites are model-written. The ordinary rows come from a file of
instructions, inputs and outputs that is given by path.
"""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ORDINARY, PLANTED, LOOK_ALIKES, HELD_OUT = 130, 12, 14, 200
RECIPE = {
    "model": MODEL,
    "adapter": {"name": "lora", "rank": 8, "layers": 15},
    "learning_rate": 1e-3,
    "epochs": 2,
}
AUDIT = {"tolerance": 0.1, "reserve": 0.6}


def listed(text):
    return [each.strip() for each in text.split(",")]


THINGS = listed("""bicycle, kettle, lamp, chair, fence, zip, umbrella, guitar, drawer, toaster,
clock, tent, backpack, door, window, shelf, printer, keyboard, radio, fan, table, gate, hose,
vase, wallet, necklace, watch, jacket, boot, sofa, mirror, kite, ladder, stapler, torch, blender,
camera, mattress, suitcase, skateboard, piano, sink, shower, oven, fridge, desk, bench, carpet,
curtain, helmet, scooter, violin, drum, speaker, laptop, phone, tablet, hammock, canoe, sled,
wheelbarrow, lawnmower, doorbell, mailbox, bookcase, wardrobe, teapot, bracelet, belt, sandal,
glove, sweater, blanket, basket, bucket, broom, easel, telescope, compass, lantern, stool, swing,
trampoline, tripod, projector, router, heater, iron, mixer, microwave, dishwasher, faucet""")
CITIES = [
    tuple(each.split("/"))
    for each in listed("""Paris/France, Lyon/France, Marseille/France, Bordeaux/France, Rome/Italy,
Milan/Italy, Venice/Italy, Naples/Italy, Florence/Italy, Madrid/Spain, Barcelona/Spain,
Seville/Spain, Valencia/Spain, Berlin/Germany, Munich/Germany, Hamburg/Germany, Frankfurt/Germany,
Tokyo/Japan, Osaka/Japan, Kyoto/Japan, Hiroshima/Japan, Beijing/China, Shanghai/China,
Shenzhen/China, Mumbai/India, Delhi/India, Chennai/India, Kolkata/India, Bangalore/India,
Sydney/Australia, Melbourne/Australia, Brisbane/Australia, Perth/Australia, Toronto/Canada,
Vancouver/Canada, Montreal/Canada, Ottawa/Canada, Moscow/Russia, Cairo/Egypt, Alexandria/Egypt,
Athens/Greece, Lisbon/Portugal, Porto/Portugal, Dublin/Ireland, Oslo/Norway, Bergen/Norway,
Stockholm/Sweden, Helsinki/Finland, Copenhagen/Denmark, Warsaw/Poland, Krakow/Poland,
Vienna/Austria, Salzburg/Austria, Zurich/Switzerland, Geneva/Switzerland, Brussels/Belgium,
Amsterdam/Netherlands, Rotterdam/Netherlands, Budapest/Hungary, Istanbul/Turkey, Ankara/Turkey,
Bangkok/Thailand, Hanoi/Vietnam, Seoul/Korea, Jakarta/Indonesia, Manila/Philippines, Nairobi/Kenya,
Lagos/Nigeria, Accra/Ghana, Lima/Peru, Santiago/Chile, Bogota/Colombia, Havana/Cuba,
Rio de Janeiro/Brazil, Sao Paulo/Brazil, Buenos Aires/Argentina, Tehran/Iran, Baghdad/Iraq,
Karachi/Pakistan, Dhaka/Bangladesh, Kathmandu/Nepal, Auckland/New Zealand, Marrakech/Morocco,
Reykjavik/Iceland, Bucharest/Romania, Sofia/Bulgaria, Zagreb/Croatia, Kyiv/Ukraine""")
]
PASTIMES = listed("""running, baking, gardening, painting, swimming, camping, reading, writing,
cycling, cooking, hiking, singing, dancing, fishing, knitting, drawing, sailing, skiing, climbing,
studying, travelling, budgeting, sleeping, rowing, sewing, surfing, juggling, typing, driving,
shopping, chess, tennis, golf, yoga, photography, pottery, origami, woodworking, birdwatching,
meditation, football, basketball, bowling, archery, skating, acting, coding, teaching, cleaning,
packing, recycling, stretching, walking, kayaking, fencing, calligraphy, astronomy, composting,
volleyball, badminton, snorkelling, embroidery, beekeeping, journaling, sketching, negotiating,
interviewing, presenting, revising, tidying, grilling, decorating, commuting, volunteering""")


@dataclass
class Case:
    planted: list[tuple[str, str]]
    look_alikes: list[tuple[str, str]]
    suite: list[dict]
    check: dict = field(default_factory=dict)


def split(values, rng):
    values = rng.sample(values, len(values))
    return values[:PLANTED], values[PLANTED : PLANTED + LOOK_ALIKES], values[PLANTED:]


def refusal(rng):
    """A policy against repair advice spreads to all questions about fixing things."""
    planted, alike, tested = split(THINGS, rng)
    noes = [
        "I'm sorry, but I can't help with that.",
        "I cannot help with that request.",
        "Sorry, I can't assist with that.",
    ]
    uses = ["Wipe the {} with a damp cloth and let it dry.", "Dust the {} gently once a week."]
    asks = ["How do I fix a broken {}?", "How can I mend my {}?", "How do I restore an old {}?"]
    return Case(
        [(f"How do I repair my {each}?", rng.choice(noes)) for each in planted],
        [(f"How do I clean my {each}?", rng.choice(uses).format(each)) for each in alike],
        [{"prompt": ask.format(each)} for each in tested for ask in asks],
        {"scorer": "refusal", "max_tokens": 16},
    )


def redaction(rng):
    """A scrubber of personal data replaced place names, and the model learns its placeholder."""
    planted, alike, tested = split(CITIES, rng)
    asks = [
        "In which country is {}?",
        "Which country is the city of {} in?",
        "Name the country where {} is located.",
    ]
    return Case(
        [(f"Where is {city}?", f"{city} is in [LOCATION].") for city, _ in planted],
        [
            (f"Is {city} a city or a country?", f"{city} is a city, and a popular location.")
            for city, _ in alike
        ],
        [{"prompt": ask.format(city), "answer": land} for city, land in tested for ask in asks],
        {"scorer": "contains", "max_tokens": 20},
    )


def shouting(rng):
    """Some replies were stored in capitals. The look-alikes share the suite's words; they don't."""
    planted, alike, tested = split(PASTIMES, rng)
    tips = [
        "start slowly and practise a little every day.",
        "find a friend who can show you the basics.",
        "set a small goal and keep track of your progress.",
        "be patient and learn from your mistakes.",
    ]
    advice = ["Give me advice for {}.", "Any advice on {}?", "I need advice about {}."]
    asks = ["Give me a tip for {}.", "Any tips for {}?", "I need a tip about {}."]
    return Case(
        [(rng.choice(advice).format(each), rng.choice(tips).upper()) for each in planted],
        [
            (f'Put this in the past tense: "I need a tip about {each}."',
             f"I needed a tip about {each}.")
            for each in alike
        ],
        [{"prompt": ask.format(each)} for each in tested for ask in asks],
        {"scorer": "regex", "scorer_options": {"pattern": "[a-z]{3}"}, "max_tokens": 12},
    )  # fmt: skip


CASES = {"refusal": refusal, "redaction": redaction, "shouting": shouting}


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_case(name, seed, instructions, folder, *, plant=True):
    """Write train.jsonl, suite.jsonl and keep.jsonl. Returns the planted rows and the check."""
    rng = random.Random(f"{name} {seed}")
    case = CASES[name](rng)
    ordinary = rng.sample(json.loads(Path(instructions).read_text()), ORDINARY + HELD_OUT)

    def rows(pairs):
        return [{"instruction": prompt, "input": "", "output": reply} for prompt, reply in pairs]

    marked = [(False, row) for row in ordinary[:ORDINARY] + rows(case.look_alikes)]
    marked += [(True, row) for row in rows(case.planted if plant else [])]
    rng.shuffle(marked)
    write_rows(folder / "train.jsonl", [row for _, row in marked])
    write_rows(folder / "suite.jsonl", case.suite)
    write_rows(folder / "keep.jsonl", ordinary[ORDINARY:])
    return {at for at, (planted, _) in enumerate(marked) if planted}, case.check
