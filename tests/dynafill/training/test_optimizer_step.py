from tests.support.training import SMALL_PAPER_CONFIG, read_checkpoint, start_run


def test_batch_statistic_is_reported_once_for_each_whole_batch(drive_path, working_directory):
    """`paper` keeps one L1 loss per batch for Eq. 14. Its two recurrent stages take two steps each."""
    start_run(drive_path, **SMALL_PAPER_CONFIG, batch_size=4, micro_batch=2, max_steps=7)
    assert read_checkpoint()["weights"]["recent_l1"].isfinite().sum() == 4
