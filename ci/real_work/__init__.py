"""The parts of ci/real-work."""
