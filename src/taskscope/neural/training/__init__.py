"""The one training loop, and what feeds it. Private: every neural method trains through here."""
