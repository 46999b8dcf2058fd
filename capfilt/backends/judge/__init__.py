"""A vision-language model as judge: it is asked whether a text is true of the picture."""
