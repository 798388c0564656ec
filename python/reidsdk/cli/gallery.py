"""`reidsdk gallery`: looking after a gallery file."""

import typer

from reidsdk.cli import gallery_erase, gallery_files, gallery_list

command = typer.Typer(no_args_is_help=True, help="List, erase, back up or re-embed a gallery.")
command.command("list")(gallery_list.command)
command.command()(gallery_erase.remove)
command.command()(gallery_erase.expire)
command.command()(gallery_files.backup)
command.command()(gallery_files.restore)
command.command()(gallery_files.reembed)
