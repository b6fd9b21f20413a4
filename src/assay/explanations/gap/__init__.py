"""The modality gap and object bias of contrastive models (arXiv:2404.07983)."""
