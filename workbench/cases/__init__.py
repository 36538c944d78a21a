"""The user's task and its cases: reading them, checking answers, and the one way from a case to a request."""
