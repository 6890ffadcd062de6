"""Runs the same generated batches through two versions of anybatch, and compares all they give.

A seed fixes a case (`cases`): a tree of `fields`, their `arrays` and `rules`, and maybe `faults`.
Each version runs in a process of its own (`versions`, `serve`), where `jobs` batches the case and
writes down the outcome as plain data (`describe`). `compare` names the differences, and
`explained` lists those that are meant, which it tells by `facts` about the case.
"""
