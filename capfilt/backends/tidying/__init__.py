"""Takes out of a chat model's answer what is no part of a caption."""
