"""Show from a model's behaviour that it is read rightly."""
