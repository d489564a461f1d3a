"""Networks from other papers."""
