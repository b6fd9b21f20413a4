"""Open local models together: one precision for all, and one copy of a shared base."""

from collections.abc import Sequence

from assay.core.errors import InputError
from assay.models.local.adapter import Adapter
from assay.models.local.amplification import Amplification
from assay.models.local.checkpoint import Checkpoint
from assay.models.local.common_blocks import Member
from assay.models.local.company import Company
from assay.models.local.encoder import Classifier, Embedder
from assay.models.local.hardware import choose_device, fast_precision
from assay.models.local.image_classifier import ImageClassifier
from assay.models.local.language_model import LanguageModel
from assay.models.local.model import LocalModel
from assay.models.local.network import WITH_HEAD, Network
from assay.models.local.pixels import FOR_IMAGES, classifies_images
from assay.models.local.segments.model import SegmentModel
from assay.models.local.segments.table import SegmentTable, require_plain_decoder
from assay.models.local.vision.model import WITH_EYES, VisionModel, takes_images
from assay.models.spec import ModelSpec


def open_checkpoints(specs: Sequence[ModelSpec]) -> list[LocalModel]:
    parts = [_base_and_adapter(spec) for spec in specs]
    stored = [base.config.dtype for base, _ in parts]
    networks: dict[object, Network] = {}
    companies: dict[object, Company] = {}
    models = []
    for spec, (base, adapter) in zip(specs, parts, strict=True):
        device = choose_device(spec.device)
        precision = fast_precision(device, stored) if spec.precision == "auto" else spec.precision
        if spec.quantize and getattr(base.config, "quantization_config", None):
            raise InputError(f"{base.name} is quantised already. Leave out --quantize for it.")
        head_size = adapter.head_size if adapter else None
        model_class, auto_class = (Classifier, WITH_HEAD) if head_size else _kind(base, adapter)
        if spec.image_attention is not None and model_class is not VisionModel:
            raise InputError(f"{spec.model} cannot see images. Leave out image_attention for it.")
        exclusive = adapter if adapter and not adapter.leaves_base_intact else None
        key = (base.location, auto_class, device, precision, spec.quantize, exclusive)
        if key not in networks:
            networks[key] = Network(base, auto_class, device, precision, spec.quantize, head_size)
        company = companies.setdefault((device.type, device.index or 0), Company(device))
        if segments := SegmentTable.beside(base, adapter):
            require_plain_decoder(model_class is LanguageModel, base)
            model_class = SegmentModel
        member = Member(networks[key], adapter, Amplification.of(spec, base.config), segments)
        company.join(member, spec.memory)
        models.append(model_class(spec, member, company))
    return models


def _base_and_adapter(spec: ModelSpec) -> tuple[Checkpoint, Adapter | None]:
    checkpoint = Checkpoint(str(spec.model), spec.revision, spec)
    if not checkpoint.is_adapter:
        return checkpoint, None
    adapter = Adapter(checkpoint, spec)
    return adapter.base, adapter


def _kind(checkpoint: Checkpoint, adapter: Adapter | None) -> tuple[type[LocalModel], str]:
    config = checkpoint.config
    architecture = (config.architectures or ["ForCausalLM"])[0]
    if checkpoint.classifies_text:
        return Classifier, WITH_HEAD
    if classifies_images(checkpoint):
        return ImageClassifier, FOR_IMAGES
    if takes_images(checkpoint, adapter):
        return VisionModel, WITH_EYES
    if config.is_encoder_decoder:
        return LanguageModel, "AutoModelForSeq2SeqLM"
    writes = architecture.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration"))
    if writes and not (checkpoint.folder / "1_Pooling").is_dir():
        return LanguageModel, "AutoModelForCausalLM"
    return Embedder, "AutoModel"
