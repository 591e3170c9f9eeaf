"""Training a generative GZSL model on feature vectors, with zero-shot logit adjustment."""
