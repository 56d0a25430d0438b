"""`Block.explain`: what a call became, as text, as a drawing and as timings."""
