"""How far a language model's predictions lie from its baseline's."""
