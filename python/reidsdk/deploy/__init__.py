"""From a checkpoint to what runs in production: export, precision, engines and their checks."""
