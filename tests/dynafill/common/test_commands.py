"""The error handler and the console logging that all commands share."""

import io
import logging
import sys

import click
import pytest
from click.testing import CliRunner

from dynafill.common.commands import DynaFillCommand, DynaFillGroup
from dynafill.common.console_logging import log_to_console
from dynafill.common.errors import DynaFillError

logger = logging.getLogger("dynafill.example")


def invoke_command(callback, *arguments):
    return CliRunner().invoke(DynaFillCommand("example", callback=callback), arguments)


def invoke_subcommand(callback, *arguments):
    group = DynaFillGroup(
        commands=[click.Command("example", callback=callback)],
        extra_error_types=(ArithmeticError,),
        missing_module_messages={"optional": "install the optional package"},
    )
    return CliRunner().invoke(group, ["example", *arguments])


def create_failing_callback(error):
    def raise_error():
        raise error

    return raise_error


each_command_type = pytest.mark.parametrize("invoke", [invoke_command, invoke_subcommand])


@each_command_type
@pytest.mark.parametrize("error_type", [DynaFillError, OSError, click.UsageError])
def test_user_error_is_printed_as_one_line(invoke, error_type):
    result = invoke(create_failing_callback(error_type("first\n  second")))
    assert result.exit_code == 1
    assert result.stderr == "Error: first second\n"


@each_command_type
def test_unknown_option_is_printed_as_one_line(invoke):
    result = invoke(None, "--unknown")
    assert result.exit_code == 1
    assert len(result.stderr.splitlines()) == 1


@each_command_type
@pytest.mark.parametrize("error", [KeyError("key"), ModuleNotFoundError(name="required")])
def test_programming_error_keeps_its_traceback(invoke, error):
    assert invoke(create_failing_callback(error)).exception is error


@each_command_type
def test_short_help_option_prints_the_usage(invoke):
    assert invoke(None, "-h").stdout.startswith("Usage:")


def test_interrupted_command_exits_with_130():
    assert invoke_command(create_failing_callback(KeyboardInterrupt())).exit_code == 130


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [(ArithmeticError("overflow"), "overflow"), (ModuleNotFoundError(name="optional"), "install the optional package")],
)
def test_group_reports_its_extra_errors(error, expected_message):
    assert invoke_subcommand(create_failing_callback(error)).stderr == f"Error: {expected_message}\n"


@each_command_type
def test_log_records_go_to_the_stream_for_their_level(invoke):
    def log_each_level():
        logger.debug("detail")
        logger.info("status")
        logger.warning("problem")

    result = invoke(log_each_level)
    assert result.stdout == "status\n"
    assert result.stderr == "problem\n"


def test_nested_logging_blocks_print_each_record_once(capsys):
    with log_to_console():
        with log_to_console():
            logger.info("inner")
        logger.info("outer")
    logger.info("after")
    assert capsys.readouterr().out == "inner\nouter\n"


def test_logging_ignores_a_broken_stream(monkeypatch, capsys):
    class BrokenStream(io.StringIO):
        def write(self, _text):
            raise BrokenPipeError

    monkeypatch.setattr(sys, "stdout", BrokenStream())
    with log_to_console():
        logger.info("status")
    assert capsys.readouterr().err == ""


def test_logging_escapes_what_the_stream_cannot_encode(monkeypatch):
    output = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output, encoding="ascii"))
    with log_to_console():
        logger.info("32×32")
    assert output.getvalue() == b"32\\xd732\n"
