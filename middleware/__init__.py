"""`LearningMiddleware`: the learning service in any `create_agent`."""
