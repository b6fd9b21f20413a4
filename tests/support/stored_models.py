"""The models of the stored run in fixtures/stored. It holds a hash of this code: change nothing."""


def careful(prompt):
    return str(int(prompt) + 1)


def hasty(prompt):
    return str(int(prompt) + int(prompt) % 2)
