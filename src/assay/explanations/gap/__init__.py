"""The modality gap and object bias of contrastive models."""
