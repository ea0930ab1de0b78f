"""Fine-tune the shipped models on a site's own footage. See docs/finetune.md."""
