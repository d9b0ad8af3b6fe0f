"""Showing results: tables for the terminal, figures, CSV files, and the page that holds them all."""
