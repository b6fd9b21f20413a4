"""Back ends that answer typed requests: local models, endpoints and Python functions."""

from assay.core.messages import Message
from assay.models.base import Model
from assay.models.guarded.opening import open_guard
from assay.models.requests import Classify, Embed, Generate, Rate, Reply, Score
from assay.models.screened.folder import open_screen
from assay.models.serving import open_model, write_replies

__all__ = [
    "Classify",
    "Embed",
    "Generate",
    "Message",
    "Model",
    "Rate",
    "Reply",
    "Score",
    "open_guard",
    "open_model",
    "open_screen",
    "write_replies",
]
