"""CORES² and CORES²* as published: Cheng, Zhu, Li, Gong, Sun and Liu, ICLR 2021. docs/method.md has the equations."""
