"""The search space: each parameter's domain, and when the parameter is active."""
