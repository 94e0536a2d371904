"""Tenants, their tokens, and the Unix accounts that their commands run as."""

import hashlib
import os
import pwd
import re
import secrets
from typing import Annotated

from pydantic import AfterValidator, Field

from netfold.errors import InputError
from netfold.files import FileModel, suggestion
from netfold_controller.store import Store

OPERATOR = "operator"  # the tenant of the jobs that are submitted with the operator's token
_FIRST_PERSONS_UID = 1000


class NotFoundError(InputError):
    """There is no such thing, or it is another tenant's. The message is the same for both."""


def new_token() -> str:
    return f"nf_{secrets.token_urlsafe(32)}"  # the prefix keeps it from looking like an option


def hash_token(token: str) -> str:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _look_up(account: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(account)
    except (KeyError, ValueError):
        return None


def _exists(account: str) -> str:
    if not _look_up(account):
        raise ValueError(f"the controller's machine has no Unix account {account[:80]!r}")
    return account


def _is_a_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise ValueError("use letters, digits, '_', '.' and '-', and begin with a letter or digit")
    if name.lower() == OPERATOR:
        raise ValueError(f"{OPERATOR!r} is kept for the operator's own jobs")
    return name


class Terms(FileModel):
    """What the operator grants a tenant."""

    weight: float = Field(default=1, ge=0.001, le=1000)
    max_workers: int | None = Field(default=None, ge=0, lt=2**31)
    max_slots: int | None = Field(default=None, ge=0, lt=2**31)
    account: Annotated[str, AfterValidator(_exists)] | None = None


class NewTenant(Terms):
    name: Annotated[str, Field(max_length=64), AfterValidator(_is_a_name)]


class Tenant(Terms):
    name: str
    account: str | None = None  # which may since have been removed
    token_hash: str | None = None  # None once it is revoked


class Tenants:
    """Each change is stored first. After a StoreError nothing has changed."""

    def __init__(self, store: Store, trust_each_other: bool) -> None:
        self._store, self._trusting = store, trust_each_other
        rows = store.database.execute("SELECT name, tenant FROM tenants ORDER BY name")
        self.by_name = {name: Tenant.model_validate_json(text) for name, text in rows}
        self._index()

    def _index(self) -> None:
        self.by_token_hash = {t.token_hash: t for t in self.by_name.values() if t.token_hash}

    def _save(self, tenant: Tenant) -> None:
        with self._store.transaction() as database:
            row = tenant.name, tenant.model_dump_json()
            database.execute("REPLACE INTO tenants VALUES (?, ?)", row)
        self.by_name[tenant.name] = tenant
        self._index()

    def get(self, name: str) -> Tenant:
        if name not in self.by_name:
            hint = suggestion(name, self.by_name)
            raise NotFoundError(f"there is no tenant {name[:80]!r}; {hint}")
        return self.by_name[name]

    def add(self, new: NewTenant) -> str:
        """Returns its token. Its account is by default the person's of the same name, if any."""
        if new.name in self.by_name:
            raise InputError(
                f"there is a tenant {new.name!r} already; `netfold tenant set` changes it,"
                " and `netfold tenant token` gives it a new token"
            )
        namesake, token = _look_up(new.name), new_token()
        is_person = namesake and namesake.pw_uid >= _FIRST_PERSONS_UID
        account = new.account or (new.name if is_person else None)
        fields = dict(new) | {"account": account, "token_hash": hash_token(token)}
        self._save(Tenant.model_validate(fields))
        return token

    def change(self, name: str, terms: Terms) -> None:
        self._save(self.get(name).model_copy(update=terms.model_dump(exclude_unset=True)))

    def renew_token(self, name: str) -> str:
        token = new_token()
        self._save(self.get(name).model_copy(update={"token_hash": hash_token(token)}))
        return token

    def revoke(self, name: str) -> None:
        self._save(self.get(name).model_copy(update={"token_hash": None}))

    def obstacle(self, name: str) -> str | None:
        """Why its commands would be refused."""
        try:
            self.account_for(name)
        except InputError as error:
            return str(error)
        return None

    def account_for(self, name: str) -> str | None:
        """None is the controller's own. Raises InputError if no account would wall it off."""
        if name == OPERATOR:
            return None
        if not self.get(name).token_hash:
            raise InputError("its tenant was revoked")
        account = self.get(name).account
        found = _look_up(account) if account else None
        if not found:
            obstacle = (
                f"it has no Unix account; `netfold tenant set {name} --account USER` gives one"
            )
        elif found.pw_uid in (0, os.geteuid()):
            obstacle = f"its account, {account}, could read the controller's secrets"
        elif os.geteuid():
            obstacle = f"the controller is not root, so it cannot become {account}"
        else:
            return account
        if self._trusting:
            return None
        raise InputError(
            f"the tenant {name} cannot run commands: {obstacle}. If tenants trust each other,"
            " the operator can start the controller with --trust-tenants"
        )
