"""Language models beside llama.cpp: speed, quality and memory. `python -m benchmarks.language --help` has the options.

It needs transformers, and `pip install llama-cpp-python gguf`, which builds llama.cpp for this CPU.
"""
