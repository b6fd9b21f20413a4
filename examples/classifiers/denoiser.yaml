# A new, small diffusion model, for addt.yaml to start from.
kind: purifier
method: plain
data: data/train
out: runs/denoiser
image_size: 16
learning_rate: 3e-3
batch_size: 32
epochs: 3
