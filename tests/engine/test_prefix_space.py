import pyarrow as pa
import tokenizers
from tokenizers import pre_tokenizers

from tokshard.engine.loading import load_tokenizer
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request


def test_a_byte_level_tokenizer_with_a_pattern_of_its_own_gets_one_space_for_each_text():
    vocab = {char: id for id, char in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, []))
    split = pre_tokenizers.Split(tokenizers.Regex(r" ?\w+|."), "isolated")
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    theirs.pre_tokenizer = pre_tokenizers.Sequence([split, spelling])
    ours = Tokenizer(load_tokenizer(theirs, add_prefix_space=True))
    for text in ("a,b c", " a,b c"):
        assert (
            ours.tokenize(pa.array([text]), Request()).ids.tolist() == theirs.encode(" a,b c").ids
        )
