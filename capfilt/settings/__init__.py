"""Every setting, declared once with its default, limits and help. Flags and recipe keys follow."""
