OPEN_CASES = dict.fromkeys("exp exp2 log log2 sin cos tanh".split(),"")
