"""Make new scenes from recorded and generated parts, so that a background never reveals an object's class."""
