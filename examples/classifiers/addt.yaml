# Run robust.yaml and denoiser.yaml first.
kind: purifier
model: runs/denoiser
classifier: runs/robust
data: data/train
out: runs/addt
radius: 0.1
strength: 0.1
searches: 2
learning_rate: 1e-3
batch_size: 32
epochs: 1
measured: 32
