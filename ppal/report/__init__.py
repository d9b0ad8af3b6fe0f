"""Showing results: tables for the terminal, and pictures."""
