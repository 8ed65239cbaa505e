"""The entries that refuse some of their samples, or lack a name. Any other that does is a regression."""

REFUSED = {
    "operators": """
        _batch_norm_with_update _chunk_cat _native_batch_norm_legit _segment_reduce.lengths _segment_reduce.offsets
        _softmax_backward_data _unsafe_masked_index _unsafe_masked_index_put_accumulate _upsample_bilinear2d_aa
        chalf hash_tensor jiterator_2inputs_2outputs jiterator_4inputs_with_extra_args jiterator_binary
        jiterator_binary_return_by_ref jiterator_unary linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve
        max_pool2d_with_indices_backward native_dropout_backward nn.functional.linear_cross_entropy.chunked
        nn.functional.linear_cross_entropy.chunked_none slice torch.ops.aten._safe_softmax.default
    """,
    "16-bit": """
        complex view_as_complex
    """,
    "complex": """
        log_softmax.with_dtype logcumsumexp masked.std masked.var nn.functional.rms_norm
        nn.functional.softmin.with_dtype pca_lowrank softmax.with_dtype sparse.sampled_addmm svd_lowrank
    """,
    "modules": """
        nn.LinearCrossEntropyLoss
    """,
}
"""By suite. What the first lists is refused in every dtype."""


def is_regression(suite, name, verdict):
    listed = f"{REFUSED['operators']} {REFUSED.get(suite, '')}".split()
    return verdict.status == "wrong" or (verdict.status == "refuses" and name not in listed)
