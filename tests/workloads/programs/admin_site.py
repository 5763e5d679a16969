"""Sets up Django's admin site on a database in memory, and browses it with no network."""

import os

import django
from django.conf import settings
from django.contrib import admin
from django.contrib.auth import get_user_model
from django.core.management import call_command
from django.test import Client
from django.urls import path

APPS = ["admin", "auth", "contenttypes", "messages", "sessions"]
PAGES = ["", "auth/user/", "auth/user/?q=1", "auth/user/1/change/", "auth/group/add/"]

settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF="__main__",
    STATIC_URL="/static/",
    USE_TZ=False,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    INSTALLED_APPS=[f"django.contrib.{app}" for app in APPS],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {
                "context_processors": [
                    "django.contrib.auth.context_processors.auth",
                    "django.template.context_processors.request",
                ]
            },
        }
    ],
)
django.setup()
urlpatterns = [path("admin/", admin.site.urls)]

call_command("migrate", verbosity=0)
client = Client()
client.force_login(get_user_model().objects.create_superuser("admin"))
for number in range(int(os.environ.get("ROUNDS", "10"))):
    get_user_model().objects.create_user(f"user{number}")
    for page in PAGES:
        assert client.get(f"/admin/{page}").status_code == 200, page
