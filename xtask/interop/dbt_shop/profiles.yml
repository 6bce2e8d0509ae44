shop:
  target: lake
  outputs:
    lake:
      type: postgres
      host: 127.0.0.1
      port: "{{ env_var('SHOP_PORT') | int }}"
      user: "{{ env_var('SHOP_USER', 'modeller') }}"
      password: "{{ env_var('DBT_ENV_SECRET_TOKEN') }}"
      dbname: "{{ env_var('SHOP_DATABASE', 'lake') }}"
      schema: analytics
      threads: 4
