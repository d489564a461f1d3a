"""The public jobs, each of which joins the packages below."""
