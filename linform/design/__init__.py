"""From a formula and data to the columns of a regression. No N x p matrix is ever held.

In the order of a fit:

``learning``
    Parses the formula, looks at the data, and returns its `Rows` under a `Design`.
``model_frame``
    The formula's expressions evaluated on one table, and the rows that lack a value.
``variables``, ``contrasts``
    Whether each expression is numeric or a factor, and how a factor's levels are coded.
``terms``
    The columns' order, coding and names. patsy decides these.
``monomials``, ``marginality``, ``centring``, ``centred_columns``
    Columns that span the same spaces as the user's, but about each variable's centre, so that a
    polynomial in a calendar year keeps its digits.
``design``
    All that was learnt, as plain data.
``labels``
    What reports call its variables, terms and coefficients.
``features``, ``part``, ``rows``
    The numbers, a block of rows at a time.

Some models and calls need more:

``absorbed_factor``, ``grouping``, ``absorption``
    The factors after ``|``: their levels, and the rows less their effects.
``instruments``
    The columns of the instruments beside the model's own, and the first stages.
``unseen``
    New rows with a level that no fitted row has.
``gathering``
    Some rows of a stream, brought into memory.
``pickling``
    What a pickle holds of the rows.
"""
