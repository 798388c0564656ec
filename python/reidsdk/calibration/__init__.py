"""What a model's scores mean on given cameras."""
