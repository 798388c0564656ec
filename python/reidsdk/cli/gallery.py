"""`reidsdk gallery`: looking after a gallery file."""

import typer

from reidsdk.cli import gallery_calibrate, gallery_erase, gallery_files, gallery_list

command = typer.Typer(no_args_is_help=True, help="List, calibrate, erase, back up or re-embed.")
command.command("list")(gallery_list.command)
command.command("calibrate")(gallery_calibrate.command)
command.command()(gallery_erase.remove)
command.command()(gallery_erase.expire)
command.command()(gallery_files.backup)
command.command()(gallery_files.restore)
command.command()(gallery_files.reembed)
