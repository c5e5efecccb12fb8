"""The click classes of all commands. They log to the console, and report a user's error as one line."""

from collections.abc import Generator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from dynafill.common.allocator import defer_full_collections
from dynafill.common.console_logging import log_to_console
from dynafill.common.errors import DynaFillError
from dynafill.common.resource_errors import describe_resource_error

ERROR_EXIT_CODE = 1
INTERRUPT_EXIT_CODE = 130  # 128 + SIGINT, as shells report it
HELP_OPTION_NAMES = ["-h", "--help"]


@contextmanager
def report_user_errors(
    extra_error_types: tuple[type[Exception], ...] = (),
    missing_module_messages: Mapping[str, str] | None = None,
) -> Generator[None]:
    """Print an error that the user can correct as one line on stderr, and exit. Other errors keep their traceback.

    Exhausted memory or file descriptors are reported as such, whichever exception they have caused.

    Args:
        extra_error_types: Exception classes to report besides `DynaFillError`, `OSError` and click's own.
        missing_module_messages: The message to print for each optional module that cannot be imported.
    """
    module_messages = missing_module_messages or {}
    user_error_types: tuple[type[Exception], ...] = (DynaFillError, OSError, *extra_error_types)
    try:
        yield
    except Exception as error:
        message = describe_resource_error(error) or _describe_user_error(error, user_error_types, module_messages)
        if message is None:
            raise
    else:
        return
    single_line = " ".join(message.split())
    click.echo(f"Error: {single_line}", err=True)
    raise SystemExit(ERROR_EXIT_CODE)


def _describe_user_error(
    error: Exception, user_error_types: tuple[type[Exception], ...], module_messages: Mapping[str, str]
) -> str | None:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, ModuleNotFoundError):
        return module_messages.get(error.name or "")
    return str(error) if isinstance(error, user_error_types) else None


class DynaFillCommand(click.Command):
    """A command without subcommands."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        """Run the command. `arguments` and `options` are those of `click.Command.main`."""
        options["standalone_mode"] = False
        options["help_option_names"] = HELP_OPTION_NAMES
        defer_full_collections()
        try:
            with log_to_console(), report_user_errors():
                return super().main(*arguments, **options)
        except click.Abort:
            raise SystemExit(INTERRUPT_EXIT_CODE) from None


class DynaFillGroup(click.Group):
    """A command with subcommands. `report_user_errors` describes `extra_error_types` and `missing_module_messages`."""

    def __init__(
        self,
        *arguments: Any,
        extra_error_types: tuple[type[Exception], ...] = (),
        missing_module_messages: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self.context_settings["help_option_names"] = HELP_OPTION_NAMES
        self._extra_error_types = extra_error_types
        self._missing_module_messages = missing_module_messages

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand that `ctx` names."""
        defer_full_collections()
        with log_to_console(), report_user_errors(self._extra_error_types, self._missing_module_messages):
            return super().invoke(ctx)
