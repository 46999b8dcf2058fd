"""The model boundary. Nothing above this package knows which model it runs."""
