"""The line that judges a failure's inputs again."""

from conformance.comparing import saved_inputs
from conformance.comparing.options import CompareOptions
from conformance.errors import UsageError
from conformance.inputs.harder import Variant
from conformance.libraries.caller import FunctionCall


def replay_line(
    call: FunctionCall, variant: Variant, example: int, name: str, options: CompareOptions, in_python: str
) -> str:
    """It saves the inputs. `in_python` begins the call that the line is, unless the options came from a command."""
    arrays = {leaf.name: x for leaf, x in zip(call.leaves, call.values, strict=True)}
    about = variant.label, variant.is_hard, example, options.seed
    inputs = saved_inputs.SavedInputs(*about, arrays, variant.is_resized, variant.settings, variant.has_usual_values)
    try:
        path = str(options.replay or saved_inputs.save(inputs, name, options.inputs_folder))
    except UsageError as error:
        return f"the inputs could not be saved: {error}"
    if options.command:
        return f"{options.command} --replay {saved_inputs.shell_word(path)}"
    return f"{in_python}, replay={path!r})  # add this `replay` to your own call"
