"""Every patch of fairseq. Of two rows with one target, the later wraps the earlier."""

from functools import cache
from typing import Any

from fairseq_ot.errors import TrainingError
from fairseq_ot.optim import multi_tensor
from fairseq_ot.patches import commands, nat, optimizers, resume, task, trainer
from fairseq_ot.patches.optimizers import where_it_applies
from fairseq_ot.patches.patch import NEEDED, SWITCH, TASK, Patch, groups_off

_LEVENSHTEIN = "fairseq.tasks.translation_lev.TranslationLevenshteinTask"

PATCHES = (
    Patch(
        "task.train_step",
        task.replay_graphs,
        "graphs",
        "it launches each GPU operator of the forward and backward pass from Python",
    ),
    Patch(
        "task.train_step",
        task.count_updates,
        NEEDED,
        "fairseq never tells a criterion the number of the update",
    ),
    Patch(
        "task.reduce_metrics",
        task.observe_logs,
        NEEDED,
        "the sums over all workers, by which λ is adjusted, never reach the criterion",
    ),
    Patch(
        "task.post_validate",
        task.observe_validation,
        NEEDED,
        "a warm start ends when validation stops gaining",
    ),
    Patch(
        "fairseq.trainer.Trainer.state_dict",
        trainer.save_record,
        NEEDED,
        "a checkpoint holds nothing of a criterion that has no parameters",
    ),
    Patch(
        "fairseq.trainer.Trainer.load_checkpoint",
        trainer.check_resume,
        NEEDED,
        "a run would resume with other flags of its criterion",
    ),
    Patch(
        "fairseq.checkpoint_utils.load_checkpoint",
        resume.refuse_idle_schedule,
        "schedule",
        "a run would be trained though its learning rate is 0 for most of it",
    ),
    Patch(
        "fairseq.checkpoint_utils.load_checkpoint",
        trainer.plan_start,
        NEEDED,
        "a delayed criterion needs the run's length, which is known only here",
    ),
    Patch(
        "fairseq.distributed.utils.call_main",
        trainer.fail_before_start,
        NEEDED,
        "a run that ended before its criterion started would pass for a success",
    ),
    Patch(
        "fairseq.trainer.Trainer.train_step",
        trainer.stop_when_out_of_memory,
        NEEDED,
        "in a recipe, skipping a batch that runs out of memory would void the comparison",
    ),
    Patch(
        "fairseq.trainer.Trainer.state_dict",
        resume.save_run,
        "resume",
        "a checkpoint lacks the counts of --patience and --lr-patience, and what its score means",
    ),
    Patch(
        "fairseq.trainer.Trainer.load_checkpoint",
        resume.resume_run,
        "resume",
        "counts would start afresh, and a best score stand that meant something else",
    ),
    Patch(
        "fairseq.trainer.Trainer.load_checkpoint",
        resume.require_shared_checkpoint,
        "resume",
        "a worker that does not see the checkpoint would start afresh, and leave the rest waiting",
    ),
    Patch(
        "fairseq.checkpoint_utils.load_checkpoint",
        resume.end_if_finished,
        "resume",
        "a run that has ended would train on when it is started again",
    ),
    *(
        Patch(f"fairseq.optim.{optimizer}.{method}", replacement, "resume", f"it forgets {what}")
        for optimizer, what in (
            ("FP16Optimizer", "the float32 weights, and when the loss scale grows"),
            ("MemoryEfficientFP16Optimizer", "when the loss scale grows"),
            ("AMPOptimizer", "the loss scale"),
        )
        for method, replacement in (
            ("state_dict", optimizers.save_precision),
            ("load_state_dict", optimizers.load_precision),
        )
    ),
    Patch(
        "fairseq.models.nat.NATransformerDecoder.forward_copying_source",
        nat.copy_source,
        "nat",
        "--src-embedding-copy copies any padding on the left",
    ),
    Patch(
        f"{_LEVENSHTEIN}.valid_step",
        nat.validate_with_bleu,
        "nat",
        "the task takes --eval-bleu and ignores it",
    ),
    Patch(
        f"{_LEVENSHTEIN}.build_generator",
        nat.decode_as_trained,
        "nat",
        "a model that never saw its own output would read it ten more times",
    ),
    Patch(
        "fairseq.options.parse_args_and_arch",
        nat.note_passes,
        "nat",
        "the config cannot tell the default of --iter-decode-max-iter from the same number given",
    ),
    Patch(
        "fairseq.optim.FP16Optimizer._sync_fp16_grads_to_fp32",
        where_it_applies(multi_tensor.widen_gradients),
        "optimizer",
        "it launches GPU operators for each gradient that it copies",
    ),
    Patch(
        "fairseq.optim.FP16Optimizer._sync_fp32_params_to_fp16",
        where_it_applies(multi_tensor.narrow_weights),
        "optimizer",
        "it launches GPU operators for each weight that it copies",
    ),
    Patch(
        "fairseq.optim.FairseqOptimizer.multiply_grads",
        where_it_applies(multi_tensor.multiply_gradients),
        "optimizer",
        "it launches GPU operators for each gradient that it scales",
    ),
    Patch(
        "fairseq.optim.FairseqOptimizer.clip_grad_norm",
        where_it_applies(multi_tensor.clip_gradients),
        "optimizer",
        "it launches GPU operators for each gradient that it clips",
    ),
    Patch(
        "fairseq.optim.adam.Adam.step",
        where_it_applies(multi_tensor.adam_step),
        "optimizer",
        "it launches GPU operators for each weight that it updates",
    ),
    Patch(
        "fairseq.options.parse_args_and_arch",
        commands.add_criterions_help,
        "messages",
        "--help ends before the chosen criterion has added its flags",
    ),
    Patch(
        "fairseq.distributed.utils.call_main",
        commands.omit_second_traceback,
        "messages",
        "a worker's one-line error would be followed by its parent's traceback",
    ),
)


@cache
def apply() -> None:
    """Patch fairseq, once. The rows of the task wait for `follow_task`."""
    groups = sorted({patch.group for patch in PATCHES} - {NEEDED})
    if unknown := set(groups_off()) - {"all", *groups}:
        raise TrainingError(
            f"{SWITCH} cannot switch off {min(unknown)}; give all, or some of {','.join(groups)}"
        )
    for patch in PATCHES:
        if not patch.target.startswith(TASK):
            patch.install()


def follow_task(criterion: Any, its_task: Any) -> None:
    """The trainer reaches a criterion only through its task, whose class may be the user's."""
    if not hasattr(its_task, "post_validate"):  # fairseq calls it if it is there.
        its_task.post_validate = lambda model, stats, meters: None
    for patch in PATCHES:
        if patch.target.startswith(TASK):
            patch.install_on(its_task, patch.target.removeprefix(TASK), criterion)
