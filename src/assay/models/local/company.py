"""The models on one device: who is in memory, and what they share."""

import logging
from functools import cached_property

import torch

from assay.models.local import memory
from assay.models.local.common_blocks import Member, common_blocks
from assay.models.local.fast.tree import Tree
from assay.models.local.network import Network

_SHARE_FOR_WEIGHTS = 0.8


class Company:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._members: list[Member] = []
        self._cap = float("inf")
        self._crowded = False
        self._trees: dict[Member, Tree] = {}

    def join(self, member: Member, gigabytes: float | None) -> None:
        self._members.append(member)
        self._cap = min(self._cap, gigabytes * 1e9) if gigabytes else self._cap

    @property
    def _networks(self) -> list[Network]:
        return list(dict.fromkeys(member.network for member in self._members))

    @cached_property
    def _room(self) -> float:
        """As it is before any of them loads."""
        return min(memory.available(self._device), self._cap)

    @property
    def takes_turns(self) -> bool:
        """Whether only one network is in memory at a time."""
        weights = sum(network.size for network in self._networks)
        crowded = weights > _SHARE_FOR_WEIGHTS * self._room or self._crowded
        return crowded and len(self._networks) > 1

    def start_taking_turns(self) -> bool:
        """Whether that is something new to try."""
        before, self._crowded = self.takes_turns, True
        return self.takes_turns and not before

    def make_room(self, network: Network) -> None:
        others = [each for each in self._networks if each is not network and each.is_loaded]
        if self.takes_turns and others:
            logging.getLogger(__name__).info("The models don't fit together, so they take turns.")
            for other in others:
                other.release()
            self.forget()

    def spare(self) -> int:
        """Bytes that each model may use beside the weights."""
        sizes = [network.size for network in self._networks]
        if self.takes_turns:
            return max(int(self._room - max(sizes)), 0)
        return max(int(self._room - sum(sizes)), 0) // len(self._members)

    def tree_of(self, member: Member) -> Tree:
        if not self._trees:
            common = 0 if self.takes_turns else common_blocks(self._members)
            together = Tree(len(self._members), common)
            self._trees = {each: together if common else Tree() for each in self._members}
        return self._trees[member]

    def forget(self) -> None:
        """Free every kept prefix."""
        for tree in self._trees.values():
            tree.clear()
        memory.give_back(self._device)
