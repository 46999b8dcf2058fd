"""OpenAI's chat completions, as the captioners and the judges on a server use them."""
