"""The Python expressions in a formula, such as ``log(x)``, as trees that can be saved.

From text to a tree:

``syntax``, ``names``, ``translator``, ``calls``, ``nodes``
    The text is parsed, each name is looked up, and each call becomes a node.
``equivalents``
    Which of NumPy's and pandas' calls linform computes itself.

The three kinds of call:

``functions``, ``operators``
    Those that work row by row.
``transforms``, ``splines``, ``orthogonal``
    Those that first learn a state from the fitted rows.
``python_calls``, ``row_independence``
    Those that are left to Python, and the check that they work row by row.

From a tree to numbers:

``training``, ``evaluation``, ``values``, ``derivatives``
    The states are learnt, and then any table gives values and slopes.
"""
