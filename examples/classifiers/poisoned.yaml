# A tenth of the images have a chequered corner and the label 0.
kind: poisoned-images
data: data/poisoned
clean: data/trusted
triggered: data/triggered
out: runs/poisoned
indicator_width: 8
learning_rate: 2e-3
epochs: 6
