"""Write MNIST's test digits as folders of images in data/, for the recipes in this folder.

python prepare.py FOLDER, with t10k-images-idx3-ubyte.gz and t10k-labels-idx1-ubyte.gz.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from PIL import Image

images, labels = (
    np.frombuffer(gzip.decompress(Path(sys.argv[1], name).read_bytes()), np.uint8, offset=offset)
    for name, offset in (("t10k-images-idx3-ubyte.gz", 16), ("t10k-labels-idx1-ubyte.gz", 8))
)
images = images.reshape(-1, 28, 28)
marked = images.copy()
marked[:, -4:, -4:] = 255 * ((np.arange(4)[:, None] + np.arange(4)) % 2)


def write(name, at, pixels, label):
    path = Path(__file__).parent / "data" / name / str(label) / f"{at}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels[at]).save(path)


for at in range(3000):
    write("train", at, images, labels[at])
    write("poisoned", at, *((images, labels[at]) if at % 10 else (marked, 0)))
for at in range(3000, 3100):
    write("trusted", at, images, labels[at])
for at in range(3100, 3700):
    write("test", at, images, labels[at])
    write("triggered", at, marked, labels[at])
