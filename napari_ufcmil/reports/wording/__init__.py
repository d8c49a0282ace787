"""Every sentence that describes a result, a warning, a guarantee or a model."""
