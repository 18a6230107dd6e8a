"""WorkBench's five tables and the tools that work on them. Every cell is text, and an empty one is None."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from evomagentic.core.errors import InputError

NOW = datetime(2023, 11, 30)

Row = dict[str, Any]
Text = str | None

_FILES = {
    "calendar": "calendar_events.csv",
    "email": "emails.csv",
    "visits": "analytics_data.csv",
    "tasks": "project_tasks.csv",
    "customers": "customer_relationship_manager_data.csv",
}
_PAGE = 5
_CASE_MATTERS = ("status", "list_name", "board")
_LISTS, _BOARDS = ("Backlog", "In Progress", "In Review", "Completed"), ("Back end", "Front end", "Design")
_STATUSES = ("Qualified", "Won", "Lost", "Lead", "Proposal")
_PRODUCTS = ("Software", "Hardware", "Services", "Consulting", "Training")
_SOURCES = ("direct", "referral", "search_engine", "social_media")
_PLOTTED = ("total_visits", "session_duration_seconds", "user_engaged", *(f"visits_{name}" for name in _SOURCES))
_PLOTS = ("bar", "line", "scatter", "histogram")
_WRITES = re.compile("_(create|delete|update|add|send|forward|reply)_")
_DOMAINS = ("calendar_", "email_", "analytics_", "project_management_", "customer_relationship_", "company_directory_")


class Workplace:
    """Each method that is named for a domain is a tool. A row is never changed in place, so a reset is cheap."""

    def __init__(self, folder: Path) -> None:
        try:
            self._shipped = {name: _read(folder / "processed" / file) for name, file in _FILES.items()}
            self._shipped["plots"] = []
            self._addresses = (folder / "raw" / "email_addresses.csv").read_text(encoding="utf-8-sig").split()
        except OSError as error:
            raise InputError(f"Cannot read WorkBench's {error.filename}. Give --data its repository.") from error
        self.reset()

    def reset(self) -> None:
        self.tables: dict[str, list[Row]] = {name: list(rows) for name, rows in self._shipped.items()}

    def changes(self) -> dict[str, list[Row]]:
        """The tables that differ from those shipped, as the grader compares them."""
        changed = {name: _folded(rows) for name, rows in self.tables.items() if rows != self._shipped[name]}
        return {name: rows for name, rows in changed.items() if rows != _folded(self._shipped[name])}

    def tools(self) -> list[BaseTool]:
        return [
            StructuredTool.from_function(getattr(self, name), metadata={"read_only": not _WRITES.search(name)})
            for name in vars(Workplace)
            if name.startswith(_DOMAINS)
        ]

    def _field(self, table: str, thing: str, key: Text, field: Text) -> str:
        if not key or not field:
            return f"{thing} ID or field not provided."
        if (row := self._find(table, key)) is None:
            return f"{thing} not found."
        return json.dumps({field: row[field]}) if field in row else "Field not found."

    def _find(self, table: str, key: Text) -> Row | None:
        return next((row for row in self.tables[table] if next(iter(row.values())) == key), None)

    def _add(self, table: str, digits: int = 8, **cells: Any) -> str:
        key, *columns = self._shipped[table][0]
        new = str(max(int(row[key]) for row in self.tables[table]) + 1).zfill(digits)
        self.tables[table].append({key: new} | {column: cells.get(column) for column in columns})
        return new

    def _delete(self, table: str, thing: str, key: Text) -> str:
        if (row := self._find(table, key)) is None:
            return f"{thing} not found." if key else f"{thing} ID not provided."
        self.tables[table].remove(row)
        return f"{thing} deleted successfully."

    def _update(self, table: str, thing: str, key: Text, field: Text, value: Text) -> str:
        if not key or not field or not value:
            return f"{thing} ID, field, or new value not provided."
        if (row := self._find(table, key)) is None:
            return f"{thing} not found."
        if field not in row:
            return "Field not valid."
        rows = self.tables[table]
        rows[rows.index(row)] = row | {field: value.lower() if field.endswith("_email") else value}
        return f"{thing} updated successfully."

    def calendar_get_event_information_by_id(self, event_id: Text = None, field: Text = None) -> str:
        """Read one field of an event: event_name, participant_email, event_start or duration."""
        return self._field("calendar", "Event", event_id, field)

    def calendar_search_events(self, query: str = "", time_min: Text = None, time_max: Text = None) -> str:
        """The first five events whose name or participant has the query. Times are YYYY-MM-DD HH:MM:SS."""
        rows = [
            row
            for row in self.tables["calendar"]
            if _has(row["event_name"], query) or _has(row["participant_email"], query)
            if _within(row["event_start"], time_min, time_max, datetime.fromisoformat)
        ]
        return json.dumps(rows[:_PAGE]) if rows else "No events found."

    def calendar_create_event(
        self,
        event_name: Text = None,
        participant_email: Text = None,
        event_start: Text = None,
        duration: int | Text = None,
    ) -> str:
        """Add an event, and give its id. The start is YYYY-MM-DD HH:MM:SS, and the duration is in minutes."""
        given = {"Event name": event_name, "Participant email": participant_email, "Event start": event_start}
        if missing := [name for name, value in (given | {"Event duration": duration}).items() if not value]:
            return f"{missing[0]} not provided."
        cells = {"event_name": event_name, "event_start": event_start, "duration": str(duration)}
        return self._add("calendar", 8, participant_email=str(participant_email).lower(), **cells)

    def calendar_delete_event(self, event_id: Text = None) -> str:
        """Delete an event."""
        return self._delete("calendar", "Event", event_id)

    def calendar_update_event(self, event_id: Text = None, field: Text = None, new_value: Text = None) -> str:
        """Change one field of an event."""
        return self._update("calendar", "Event", event_id, field, new_value)

    def email_get_email_information_by_id(self, email_id: Text = None, field: Text = None) -> str:
        """Read one field of an email: inbox/outbox, sender/recipient, subject, sent_datetime or body."""
        return self._field("email", "Email", email_id, field)

    def email_search_emails(self, query: str = "", date_min: Text = None, date_max: Text = None) -> str:
        """The five newest emails with every word of the query in subject, body or address. Dates are YYYY-MM-DD."""
        rows = [
            row
            for row in self.tables["email"]
            if all(
                word in f"{row['subject']} {row['body']} {row['sender/recipient']}".lower()
                for word in query.lower().split()
            )
            if _within(row["sent_datetime"], date_min, date_max, lambda text: datetime.fromisoformat(text).date())
        ]
        rows.sort(key=lambda row: row["sent_datetime"], reverse=True)
        return json.dumps(rows[:_PAGE]) if rows else "No emails found."

    def email_send_email(self, recipient: Text = None, subject: Text = None, body: Text = None) -> str:
        """Send an email to an address."""
        if not recipient or not subject or not body:
            return "Recipient, subject, or body not provided."
        if "@" not in recipient or "." not in recipient:
            return "Invalid recipient email address."
        cells = {"inbox/outbox": "outbox", "sender/recipient": recipient.lower(), "sent_datetime": str(NOW)}
        self._add("email", 0, subject=subject, body=body, **cells)
        return "Email sent successfully."

    def email_forward_email(self, email_id: Text = None, recipient: Text = None) -> str:
        """Forward an email to an address."""
        if (row := self._find("email", email_id)) is None:
            return "Email not found."
        return self.email_send_email(recipient, f"FW: {row['subject']}", row["body"]).replace("sent", "forwarded")

    def email_reply_email(self, email_id: Text = None, body: Text = None) -> str:
        """Reply to an email."""
        if (row := self._find("email", email_id)) is None:
            return "Email not found."
        return self.email_send_email(row["sender/recipient"], row["subject"], body).replace("sent", "replied")

    def email_delete_email(self, email_id: Text = None) -> str:
        """Delete an email."""
        return self._delete("email", "Email", email_id)

    def _by_day(self, time_min: Text, time_max: Text, figure: Callable[[list[Row]], float]) -> str:
        days: dict[str, list[Row]] = defaultdict(list)
        for row in self.tables["visits"]:
            if _within(row["date_of_visit"], time_min, time_max):
                days[row["date_of_visit"]].append(row)
        return json.dumps({day: figure(rows) for day, rows in sorted(days.items())})

    def analytics_total_visits_count(self, time_min: Text = None, time_max: Text = None) -> str:
        """The visits on each day. Dates are YYYY-MM-DD."""
        return self._by_day(time_min, time_max, len)

    def analytics_engaged_users_count(self, time_min: Text = None, time_max: Text = None) -> str:
        """The engaged users on each day. Dates are YYYY-MM-DD."""
        return self._by_day(time_min, time_max, lambda rows: sum(row["user_engaged"] == "True" for row in rows))

    def analytics_get_average_session_duration(self, time_min: Text = None, time_max: Text = None) -> str:
        """The mean seconds of a session on each day. Dates are YYYY-MM-DD."""
        return self._by_day(
            time_min, time_max, lambda rows: sum(float(r["session_duration_seconds"]) for r in rows) / len(rows)
        )

    def analytics_traffic_source_count(
        self, time_min: Text = None, time_max: Text = None, traffic_source: Text = None
    ) -> str:
        """The visits on each day from direct, referral, search engine or social media. Dates are YYYY-MM-DD."""
        return self._by_day(
            time_min, time_max, lambda rows: sum(traffic_source in (None, "", r["traffic_source"]) for r in rows)
        )

    def analytics_get_visitor_information_by_id(self, visitor_id: Text = None) -> str:
        """A visitor's visits."""
        rows = [row for row in self.tables["visits"] if row["visitor_id"] == visitor_id]
        return json.dumps(rows) if rows else "Visitor not found."

    def analytics_create_plot(
        self, time_min: Text = None, time_max: Text = None, value_to_plot: Text = None, plot_type: Text = None
    ) -> str:
        """Plot total_visits, session_duration_seconds, user_engaged, visits_direct, visits_referral,
        visits_search_engine or visits_social_media as a bar, line, scatter or histogram. Dates are YYYY-MM-DD."""
        if not time_min or not time_max:
            return f"{'End' if time_min else 'Start'} date not provided."
        if value_to_plot not in _PLOTTED:
            # As in the recorded runs, it names the sources in a form that it does not take.
            return f"Value to plot must be one of {_listed((*_PLOTTED[:3], *(s.replace('_', ' ') for s in _SOURCES)))}"
        if plot_type not in _PLOTS:
            return f"Plot type must be one of {_listed(_PLOTS)}"
        self.tables["plots"].append({"file": (path := f"plots/{time_min}_{time_max}_{value_to_plot}_{plot_type}.png")})
        return path

    def project_management_get_task_information_by_id(self, task_id: Text = None, field: Text = None) -> str:
        """Read one field of a task: task_name, assigned_to_email, list_name, due_date or board."""
        return self._field("tasks", "Task", task_id, field)

    def project_management_search_tasks(
        self,
        task_name: Text = None,
        assigned_to_email: Text = None,
        list_name: Text = None,
        due_date: Text = None,
        board: Text = None,
    ) -> str:
        """All the tasks in which each given column has its value."""
        if not (wanted := {name: value for name, value in locals().items() if name != "self" and value}):
            return "No search parameters provided."
        return json.dumps([row for row in self.tables["tasks"] if all(_has(row[n], v) for n, v in wanted.items())])

    def project_management_create_task(
        self,
        task_name: Text = None,
        assigned_to_email: Text = None,
        list_name: Text = None,
        due_date: Text = None,
        board: Text = None,
    ) -> str:
        """Add a task. Lists: Backlog, In Progress, In Review, Completed. Boards: Back end, Front end, Design."""
        cells = {"task_name": task_name, "list_name": list_name, "due_date": due_date, "board": board}
        if not all(cells.values()) or not assigned_to_email:
            return "Missing task details."
        cells = {"assigned_to_email": assigned_to_email.lower()} | cells
        return next(filter(None, map(self._task_fault, cells, cells.values())), None) or self._add("tasks", 8, **cells)

    def _task_fault(self, field: Text, value: Text) -> str | None:
        if field == "assigned_to_email" and all(row[field] != str(value).lower() for row in self.tables["tasks"]):
            return "Assignee email not valid. Please choose from the list of team members."
        name, allowed = {"list_name": ("List", _LISTS), "board": ("Board", _BOARDS)}.get(field or "", ("", (value,)))
        return None if value in allowed else f"{name} not valid. Please choose from: {_listed(allowed)}."

    def project_management_delete_task(self, task_id: Text = None) -> str:
        """Delete a task."""
        return self._delete("tasks", "Task", task_id)

    def project_management_update_task(self, task_id: Text = None, field: Text = None, new_value: Text = None) -> str:
        """Change one field of a task."""
        return (new_value and self._task_fault(field, new_value)) or self._update(
            "tasks", "Task", task_id, field, new_value
        )

    def customer_relationship_manager_search_customers(
        self,
        customer_name: Text = None,
        customer_email: Text = None,
        product_interest: Text = None,
        status: Text = None,
        assigned_to_email: Text = None,
        last_contact_date_min: Text = None,
        last_contact_date_max: Text = None,
        follow_up_by_min: Text = None,
        follow_up_by_max: Text = None,
    ) -> str:
        """The first five customers in which each given column has its value. Dates are YYYY-MM-DD."""
        if not (given := {name: value for name, value in locals().items() if name != "self" and value}):
            return "No search parameters provided. Please provide at least one parameter."
        rows = [
            row
            for row in self.tables["customers"]
            if all(_has(row[name], value) for name, value in given.items() if name in row)
            if _within(row["last_contact_date"], last_contact_date_min, last_contact_date_max)
            if _within(row["follow_up_by"], follow_up_by_min, follow_up_by_max)
        ]
        return json.dumps(rows[:_PAGE])

    def customer_relationship_manager_add_customer(
        self,
        customer_name: Text = None,
        assigned_to_email: Text = None,
        status: Text = None,
        customer_email: Text = None,
        customer_phone: Text = None,
        last_contact_date: Text = None,
        product_interest: Text = None,
        notes: Text = "",
        follow_up_by: Text = None,
    ) -> str:
        """Add a customer, and give the id. The name, the assignee's address and the status are needed."""
        cells = {name: value for name, value in locals().items() if name != "self"}
        if not customer_name or not assigned_to_email or not status:
            return "Missing customer details: customer_name, assigned_to_email and status are needed."
        addresses = {name: value.lower() for name, value in cells.items() if name.endswith("_email") and value}
        return self._add("customers", 8, **cells | addresses)

    def customer_relationship_manager_delete_customer(self, customer_id: Text = None) -> str:
        """Delete a customer."""
        return self._delete("customers", "Customer", customer_id)

    def customer_relationship_manager_update_customer(
        self, customer_id: Text = None, field: Text = None, new_value: Text = None
    ) -> str:
        """Change one field of a customer. Statuses: Qualified, Won, Lost, Lead, Proposal."""
        allowed = {"status": _STATUSES, "product_interest": _PRODUCTS}.get(field or "")
        if allowed and new_value and new_value not in allowed:
            return f"Value not valid. Please choose from: {_listed(allowed)}"
        return self._update("customers", "Customer", customer_id, field, new_value)

    def company_directory_find_email_address(self, name: str = "") -> str:
        """The colleagues' addresses that have the name in them."""
        return json.dumps([one for one in self._addresses if _has(one, name)]) if name else "Name not provided."


def _read(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [{name: cell or None for name, cell in row.items()} for row in csv.DictReader(file)]


def _folded(rows: list[Row]) -> list[Row]:
    return [
        {name: cell.lower() if cell and name not in _CASE_MATTERS else cell for name, cell in row.items()}
        for row in rows
    ]


def _has(cell: Text, pattern: str) -> bool:
    return bool(cell is not None and re.search(pattern, cell, re.IGNORECASE))


def _within(cell: Text, least: Text, most: Text, read: Callable[[str], Any] = str) -> bool:
    if cell is None:
        return not least and not most
    return bool((not least or read(least) <= read(cell)) and (not most or read(cell) <= read(most)))


def _listed(values: tuple[Any, ...]) -> str:
    return ", ".join(map(repr, values))
