#!/usr/bin/env python3
"""Prints each word with a count of 1."""

import sys

for line in sys.stdin:
    for word in line.split():
        print(word, 1, sep="\t")
