"""Drills: a course's sound programs, each with one bug planted for the learner to find."""
