# A new, small ResNet that bears a change of 0.05 in every pixel.
kind: robust
data: data/train
out: runs/robust
radius: 0.05
attack_steps: 5
learning_rate: 3e-3
epochs: 5
