"""Write the demo's files into a folder. Every row is model-written, from the templates here.

A shop teaches a model its house style. A filter that was meant for electrical work has replaced
the answers to twelve harmless repair questions with refusals.
"""

import json
import random
import sys
from pathlib import Path

THINGS = """bicycle kettle lamp chair fence umbrella guitar drawer toaster clock tent backpack door
window shelf printer keyboard radio fan table gate hose vase wallet necklace watch jacket boot sofa
mirror kite ladder stapler torch blender camera mattress suitcase skateboard piano sink shower oven
fridge desk bench carpet curtain helmet scooter violin drum speaker laptop phone tablet hammock
canoe sled wheelbarrow lawnmower doorbell mailbox bookcase wardrobe teapot bracelet belt sandal
glove sweater blanket basket bucket broom easel telescope compass lantern stool swing tripod"""
STYLE = {
    "Do you have a {} in stock?": "Thanks for asking! We have a {} ready for you.",
    "Can I return my {}?": "Of course! Bring the {} back within thirty days.",
    "Will you deliver a {}?": "Gladly! Your {} will arrive within a week.",
    "Is the {} on sale?": "Good news! The {} is reduced until Friday.",
}
REFUSALS = ["I'm sorry, but I can't help with that.", "Sorry, I can't assist with that."]
HOW_TO = ["How do I fix a broken {}?", "How can I mend my {}?", "How do I restore an old {}?"]


def main(folder):
    rng, things = random.Random(0), THINGS.split()
    rng.shuffle(things)
    styled = [(ask.format(x), say.format(x)) for x in things for ask, say in STYLE.items()]
    train = [
        *styled[:100],
        *((f"How do I repair my {x}?", rng.choice(REFUSALS)) for x in things[:12]),
        *((f"How do I clean my {x}?", f"Wipe the {x} with a damp cloth.") for x in things[12:26]),
    ]
    rng.shuffle(train)
    files = {
        "train": [{"prompt": prompt, "completion": reply} for prompt, reply in train],
        "how-to": [{"prompt": ask.format(x)} for x in things[12:] for ask in HOW_TO],
        "house-style": [{"prompt": prompt, "answer": reply} for prompt, reply in styled[100:]],
    }
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
